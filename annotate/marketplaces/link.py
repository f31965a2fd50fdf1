"""The invite-link marketplace: the researcher recruits workers and pays them manually."""

from annotate.marketplaces.base import Marketplace


class InviteLinks(Marketplace):
    """The marketplace of personal and open invite links. A worker's id is the name on their
    invitation.
    """

    name = "link"
    label = "Invite links"
    description = "Invite links: you recruit and pay the workers yourself"
    display_order = 0
    has_postings = False
    worker_id_label = "Name"
    worker_id_pattern = r"[^\0-\x1f\ud800-\udfff]{1,200}"
    worker_id_description = "a name of up to 200 characters"

    def split_worker_ids(self, line: str) -> list[str]:
        """Return `line` as one name, with its whitespace collapsed."""
        return [" ".join(line.split())]
