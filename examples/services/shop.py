"""A shop API with 1,000 customers and their orders."""

from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from itertools import product
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import AwareDatetime, BaseModel

from examples.services.database import (
    DEFAULT_PAGE_SIZE,
    CursorParam,
    Database,
    LimitParam,
    Page,
    format_current_time,
    format_timestamp,
)

ACCESS_TOKEN = "shop-demo-token"
START_DATE = datetime(2024, 1, 1, tzinfo=UTC)
NAME_PREFIXES = ["Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Oak", "Rowan", "Willow"]
INDUSTRIES = ["Bakery", "Books", "Cycles", "Dairy", "Flowers", "Foundry", "Joinery", "Optics", "Pottery", "Textiles"]
CITIES = ["Accra", "Bergen", "Cusco", "Hanoi", "Kraków", "Kyoto", "Lyon", "Perth", "São Paulo", "Zürich"]

Plan = Literal["free", "team", "business"]
UpdatedSinceParam = Annotated[
    AwareDatetime | None, Query(description="Return only records whose `updated_at` is at or after this timestamp.")
]


class CustomerUpdate(BaseModel):
    """The fields of a customer to update. A null or omitted field keeps its value."""

    email: str | None = None
    city: str | None = None
    plan: Plan | None = None


class Customer(BaseModel):
    """A customer of the shop."""

    id: int
    name: str
    email: str
    city: str
    plan: Plan
    updated_at: datetime


class Order(BaseModel):
    """An order by one customer."""

    id: int
    customer_id: int
    total: float
    updated_at: datetime


async def verify_access_token(authorization: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> None:
    """Reject the request unless its bearer token is `ACCESS_TOKEN`."""
    if authorization.credentials != ACCESS_TOKEN:
        raise HTTPException(HTTPStatus.UNAUTHORIZED, "Invalid access token")


def create_database() -> Database:
    """Return a database seeded with 1,000 customers, each with up to two orders."""
    database = Database("""
        CREATE TABLE customers (id INTEGER PRIMARY KEY, name, email, city, plan, updated_at);
        CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id, total, updated_at);
    """)
    for customer_id, (city, prefix, industry) in enumerate(product(CITIES, NAME_PREFIXES, INDUSTRIES), start=1):
        name = f"{prefix} {industry}"
        email = f"{prefix}.{industry}{customer_id}@example.com".lower()
        updated_at = format_timestamp(START_DATE + timedelta(hours=customer_id))
        database.execute(
            "INSERT INTO customers VALUES (?, ?, ?, ?, 'free', ?)", customer_id, name, email, city, updated_at
        )
        for order_index in range(customer_id % 3):
            total = customer_id / 4 + order_index
            database.execute("INSERT INTO orders VALUES (NULL, ?, ?, ?)", customer_id, total, updated_at)
    return database


# Authentication is on the router, not the app, so that /openapi.json stays public.
router = APIRouter(dependencies=[Depends(verify_access_token)])
database = create_database()


@router.get("/customers", response_model=Page[Customer])
async def list_customers(
    updated_since: UpdatedSinceParam = None, cursor: CursorParam = 0, limit: LimitParam = DEFAULT_PAGE_SIZE
) -> Any:
    """List customers in order of id."""
    since = format_timestamp(updated_since or START_DATE)
    return database.fetch_page("SELECT * FROM customers WHERE updated_at >= ?", since, cursor=cursor, limit=limit)


@router.get("/customers/{customer_id}", response_model=Customer)
async def get_customer(customer_id: int) -> Any:
    """Get one customer."""
    return database.fetch_one("SELECT * FROM customers WHERE id = ?", customer_id)


@router.patch("/customers/{customer_id}", response_model=Customer)
async def update_customer(customer_id: int, update: CustomerUpdate) -> Any:
    """Update fields of a customer."""
    sql = """
        UPDATE customers
        SET email = ifnull(?, email), city = ifnull(?, city), plan = ifnull(?, plan), updated_at = ?
        WHERE id = ?
        RETURNING *
    """
    return database.fetch_one(sql, update.email, update.city, update.plan, format_current_time(), customer_id)


@router.delete("/customers/{customer_id}", status_code=HTTPStatus.NO_CONTENT)
async def delete_customer(customer_id: int) -> None:
    """Delete a customer and its orders."""
    database.fetch_one("DELETE FROM customers WHERE id = ? RETURNING id", customer_id)
    database.execute("DELETE FROM orders WHERE customer_id = ?", customer_id)


@router.get("/customers/{customer_id}/orders", response_model=Page[Order])
async def list_orders(customer_id: int, cursor: CursorParam = 0, limit: LimitParam = DEFAULT_PAGE_SIZE) -> Any:
    """List the orders of one customer."""
    return database.fetch_page("SELECT * FROM orders WHERE customer_id = ?", customer_id, cursor=cursor, limit=limit)


app = FastAPI(title="Shop", version="1", description=__doc__)
app.include_router(router)
