"""`crowdsem user`"""

import sys

import click

from annotate.site import open_site
lazy from annotate.services import accounts

link_option = click.option(
    "--link", "use_link", is_flag=True, help="Print a URL at which the user sets the password."
)


@click.group()
def manage_users_command() -> None:
    """Manage researchers' accounts. A password is prompted for, or read from standard input."""


@manage_users_command.command("add")
@click.argument("username", metavar="NAME")
@click.option("--admin", is_flag=True, help="Let it manage accounts. The first one always can.")
@link_option
def add_account_command(username: str, admin: bool, use_link: bool) -> None:
    """Create an account."""
    open_site()
    password = None if use_link else _read_password()
    user = accounts.create_account(username, password, is_admin=admin)
    account_type = "administrator account" if user.is_superuser else "account"
    click.echo(f"Created the {account_type} {user}.", err=True)
    if password is None:
        click.echo(f"Choose a password: {accounts.build_password_url(user)}")


@manage_users_command.command("password")
@click.argument("username", metavar="NAME")
@link_option
def set_password_command(username: str, use_link: bool) -> None:
    """Set a new password for an account."""
    open_site()
    user = accounts.get_account(username)
    if password := None if use_link else _read_password():
        accounts.set_password(user, password)
        click.echo(f"Changed the password of {user}.", err=True)
    else:
        click.echo(f"Choose a password: {accounts.build_password_url(user)}")


@manage_users_command.command("token")
@click.argument("username", metavar="NAME")
@click.option(
    "--label", default="Command line", show_default=True, help="Its name on the API tokens page."
)
def create_token_command(username: str, label: str) -> None:
    """Print a new API token for an account."""
    open_site()
    click.echo(accounts.create_api_token(accounts.get_account(username), label))


@manage_users_command.command("list")
def list_accounts_command() -> None:
    """Print each account's name, role and state."""
    open_site()
    for user in accounts.list_accounts():
        role = "administrator" if user.is_superuser else "researcher"
        click.echo(f"{user}\t{role}\t{'active' if user.is_active else 'disabled'}")


def _read_password() -> str | None:
    """Return a password from a prompt or standard input, or None if that input is empty.

    The password is never a command-line argument, because other users can read those arguments.
    """
    if sys.stdin.isatty():
        return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().rstrip("\r\n") or None
