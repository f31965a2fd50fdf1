"""Backward compatibility tests for a release's stored data and documented interfaces.

`release_0_1_0/` holds files that the release itself wrote, and the script that made them. Never
edit them to make a test pass. The tests use only public interfaces: commands, HTTP, and the Python
names that the release's documentation shows.
"""

import tarfile
from pathlib import Path

RELEASE_DIRECTORY = Path(__file__).with_name("release_0_1_0")


def extract_archive(archive_name, output_directory):
    """Extract the release's `archive_name` into `output_directory`, and return that directory."""
    with tarfile.open(RELEASE_DIRECTORY / f"{archive_name}.tar.xz") as archive:
        archive.extractall(output_directory)
    return output_directory
