"""`sluice defragment`."""

from sluice.tools.cli.connection import OperatorConfig, Session, on_cluster
from sluice.tools.cli.printing import ReportFormat, ReportOutput, print_json, slow_read_notice


@on_cluster
async def defragment(
    session: Session, output: ReportOutput = ReportFormat.TEXT, config: OperatorConfig = None
) -> None:
    """Show which work would be moved to make room on nodes, and what would then start. Changes nothing."""
    from sluice.tools.explain.moves_text import as_text

    with slow_read_notice():
        answer = await session.inquiry(config).defragmentations(session.namespace)
    if output is ReportFormat.JSON:
        print_json(answer.model_dump(by_alias=True))
    else:
        print(as_text(answer))
