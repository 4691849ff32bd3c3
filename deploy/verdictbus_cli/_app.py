"""The `verdictbus` command: its subcommands, and how an error reaches the user."""

import sys

import typer

from verdictbus import BrokerError
from verdictbus._approvals import CannotDecide
from verdictbus._files import FileError
from verdictbus._loading import LoadError
from verdictbus_cli import _audit_commands, _authoring, _proxy_command, _services, _stack, _status
from verdictbus_cli._approval_commands import approvals
from verdictbus_cli._children import StartError
from verdictbus_cli._console_command import console
from verdictbus_cli._demo.stages import demo
from verdictbus_cli._hooks_api_command import hooks_api
from verdictbus_cli._options import UsageError
from verdictbus_cli._render.commands import render
from verdictbus_cli._terminal import complain, start_logging

app = typer.Typer(
    help="A fail-closed control plane for AI agents.",
    no_args_is_help=True,
    add_completion=False,
    # A pretty traceback would print local variables, and with them payloads.
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(_authoring.init)
app.command()(_authoring.check)
app.command("try")(_authoring.try_)
app.command()(_stack.up)
app.command()(_services.gateway)
app.command()(_services.worker)
app.command()(_proxy_command.proxy)
app.command()(console)
app.command()(hooks_api)
app.command()(_status.status)

audit = typer.Typer(help="Read the audit stream.", no_args_is_help=True)
audit.command()(_audit_commands.tail)
audit.command()(_audit_commands.verify)
audit.command()(_audit_commands.report)
audit.command()(_audit_commands.setup)
app.add_typer(audit, name="audit")
app.add_typer(approvals, name="approvals")
app.add_typer(render, name="render")


def main() -> None:
    start_logging()
    try:
        app(prog_name="verdictbus")
    except (BrokerError, CannotDecide, StartError) as error:
        complain(error)
        sys.exit(1)
    except (UsageError, FileError, LoadError) as error:
        complain(error)
        sys.exit(2)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error)
        sys.exit(2)
