"""Run the benchmarks and write the results into docs/performance.md: `python -m benchmarks [SECTION …]`."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.chart import BarGroup, render_bar_chart
from benchmarks.compare import SINGER_REST, Comparison, compare_tools
from benchmarks.options import OPTION_CASES, get_reference_name, measure_options
from benchmarks.peer_registry import BASELINE, PEERS
from benchmarks.record_shapes import DEFAULT_SHAPE
from benchmarks.warehouse import TABLE_HEADINGS, compare_pipelines
from benchmarks.workloads import WORKLOADS

DOCS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs"
COMPARISON_HEADINGS = ["singer-rest", "Peak memory", "Peer", "Peer time", "Speedup", "Baseline"]

# The peer that defines each workload's performance goal. `benchmarks.compare` runs all peers.
REFERENCE_PEERS = {
    "small": "msdk",
    "bulk": "dlt",
    "cursor-slow": "dlt",
    "offset-slow": "dlt",
    "children-slow": "airbyte",
    "children-fast": "dlt",
    "xml": "airbyte",
    "csv": "airbyte",
    "post-each": "sdk-target",
    "post-batch": "sdk-target",
}
EQUAL_CONCURRENCY_PEERS = {"offset-slow": ["dlt"], "children-slow": ["dlt", "airbyte"], "post-each": ["sdk-target"]}
EQUAL_CONCURRENCY_WORKER_COUNT = 32
# `benchmarks.compare` runs any other shape.
SHAPES_BY_WORKLOAD = {"bulk": ["custom", "rotating", "sparse", "polymorphic", "text"], "post-batch": ["sparse", "text"]}


def format_table(headings: list[str], rows: list[list[str]]) -> str:
    """Return a Markdown table."""
    separator = ["---"] * len(headings)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, separator, *rows])


def format_comparison(comparison: Comparison, peer_name: str) -> list[str]:
    """Return the cells under `COMPARISON_HEADINGS` for singer-rest and one peer."""
    singer_rest = comparison[SINGER_REST]
    peer = comparison[peer_name]
    baseline = comparison.get(BASELINE)
    return [
        f"{singer_rest.seconds:.2f} s",
        f"{singer_rest.peak_memory_mib:.0f} MiB",
        PEERS[peer_name].label,
        f"{peer.seconds:.2f} s",
        f"{peer.seconds / singer_rest.seconds:.1f}×",
        f"{baseline.seconds:.2f} s" if baseline else "",
    ]


def benchmark_default_settings() -> str:
    """Measure every workload with default settings, write the chart, and return the table."""
    rows = []
    bar_groups = []
    for workload_name in WORKLOADS:
        peer_name = REFERENCE_PEERS[workload_name]
        comparison = compare_tools(workload_name, DEFAULT_SHAPE, [SINGER_REST, peer_name, BASELINE])
        rows.append([workload_name, *format_comparison(comparison, peer_name)])
        bar_group = BarGroup(
            workload_name=workload_name,
            singer_rest_seconds=comparison[SINGER_REST].seconds,
            peer_label=PEERS[peer_name].label,
            peer_seconds=comparison[peer_name].seconds,
        )
        bar_groups.append(bar_group)
    (DOCS_DIRECTORY / "performance.svg").write_text(render_bar_chart(bar_groups))
    return format_table(["Workload", *COMPARISON_HEADINGS], rows)


def benchmark_equal_concurrency() -> str:
    """Measure the latency-bound workloads with the same concurrency for every tool, and return the table."""
    rows = []
    for workload_name, peer_names in EQUAL_CONCURRENCY_PEERS.items():
        tool_names = [SINGER_REST, *peer_names, BASELINE]
        comparison = compare_tools(
            workload_name, DEFAULT_SHAPE, tool_names, worker_count=EQUAL_CONCURRENCY_WORKER_COUNT
        )
        for peer_name in peer_names:
            rows.append([workload_name, *format_comparison(comparison, peer_name)])
    return format_table(["Workload", *COMPARISON_HEADINGS], rows)


def benchmark_record_shapes() -> str:
    """Measure the CPU-bound workloads with other record shapes, and return the table."""
    rows = []
    for workload_name, shape_names in SHAPES_BY_WORKLOAD.items():
        peer_name = REFERENCE_PEERS[workload_name]
        tool_names = [SINGER_REST, peer_name, BASELINE]
        for shape_name in shape_names:
            comparison = compare_tools(workload_name, shape_name, tool_names)
            rows.append([workload_name, shape_name, *format_comparison(comparison, peer_name)])
    return format_table(["Workload", "Record shape", *COMPARISON_HEADINGS], rows)


def benchmark_options() -> str:
    """Measure the cost of each option, and return the table."""
    measurements = measure_options(list(OPTION_CASES))
    rows = []
    for name, measurement in measurements.items():
        ratio = measurement.seconds / measurements[get_reference_name(name)].seconds
        rows.append([name, f"{measurement.seconds:.2f} s", f"{ratio:.1f}×", f"{measurement.peak_memory_mib:.0f} MiB"])
    return format_table(["Option", "Time", "Relative to default", "Peak memory"], rows)


def benchmark_warehouses() -> str:
    """Measure the pipelines from the API into a table, and return the table of results."""
    return format_table(TABLE_HEADINGS, compare_pipelines())


def replace_section(page: str, section_name: str, table: str) -> str:
    """Return `page` with `table` between the markers `<!-- section_name -->` and `<!-- end -->`."""
    pattern = rf"(?<=<!-- {section_name} -->\n).*?(?=<!-- end -->)"
    return re.sub(pattern, f"\n{table}\n\n", page, count=1, flags=re.DOTALL)


SECTIONS: dict[str, Callable[[], str]] = {
    "warehouse": benchmark_warehouses,
    "defaults": benchmark_default_settings,
    "equal": benchmark_equal_concurrency,
    "shapes": benchmark_record_shapes,
    "options": benchmark_options,
}


def main() -> None:
    """Update the sections named on the command line, or all of them."""
    page_path = DOCS_DIRECTORY / "performance.md"
    for section_name in sys.argv[1:] or SECTIONS:
        table = SECTIONS[section_name]()
        page_path.write_text(replace_section(page_path.read_text(), section_name, table))


if __name__ == "__main__":
    main()
