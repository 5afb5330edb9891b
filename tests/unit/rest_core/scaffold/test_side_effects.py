"""Recognition of the endpoints that perform an action."""

import pytest

from rest_core.scaffold.side_effects import is_action_target


@pytest.mark.parametrize(
    "target",
    [
        "/auth/logout",
        "/Account/LogOff",
        "/users/sign_out.json",
        "/auth.revoke",
        "/tokens/{id}/revoke",
        "/reset/{token}",
        "/logout/all",
        "/deleteUsers",
        "/password-reset",
        "/unsubscribe/3f9a",
        "/notifications/markAllRead",
        "/api.php?action=logout",
        "/index.php?route=account/logout",
        "/login?logout",
        "/dologout.do",
        "/logout/user/7",
        "/sessions/current/close",
        "/saml/slo",
    ],
)
def test_action_is_recognized(target):
    assert is_action_target(target)


@pytest.mark.parametrize(
    "target",
    [
        "/",
        "/logs",
        "/unsubscribes",
        "/deleted_users",
        "/presets",
        "/login_history",
        "/unsubscribe_groups",
        "/evolution-trigger",
        "/clear/v1/users",
        "/events?type=delete",
        "/events?type=logout",
        "/logout/events",
        "/catalog_offers",
        "/design_out/files",
    ],
)
def test_list_is_not_an_action(target):
    assert not is_action_target(target)
