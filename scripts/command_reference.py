"""A MkDocs hook that fills `commands.md` from each command's `--help`, so the two always agree."""

import typer

from edgeda.cli.main import app


def sections(command, name, parent=None):
    context = command.context_class(command, parent, name, terminal_width=96, max_content_width=96)
    if not hasattr(command, "commands"):
        yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
        return
    for child in command.list_commands(context):
        yield from sections(command.get_command(context, child), child, context)


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "commands.md":
        return markdown
    return "\n".join([markdown, *sections(typer.main.get_command(app), "edgeda")])
