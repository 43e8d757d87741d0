"""`tfdist studies` lists the ready-made studies."""

from tfdist.cli.command_classes import command
from tfdist.cli.shared_flags import format_option
from tfdist.cli.streams import show
from tfdist.report.document import rows_document
from tfdist.report.tables import Column

_COLUMNS = [Column("name", "Study"), Column("description", "Compares")]


@command("tfdist studies", "tfdist run quickstart --dry-run")
@format_option
def studies(output_format: str) -> None:
    """List the ready-made studies, which tfdist run takes by name.

    JSON and CSV also give each one's file, which you can copy and edit.
    """
    from tfdist.study.study_files import load_study, ready_made

    rows = [
        {"name": name, "description": load_study(path).description, "file": str(path)}
        for name, path in ready_made().items()
    ]
    show(rows_document(rows, _COLUMNS, json_key="studies"), output_format)
