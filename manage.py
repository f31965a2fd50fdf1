#!/usr/bin/env python3
"""Runs crowdsem's commands, and Django's own."""

import sys

from annotate.cli import COMMANDS, main

if __name__ == "__main__":
    if len(sys.argv) > 1 and sys.argv[1] in COMMANDS:
        main()
    else:
        from django.core.management import execute_from_command_line

        from annotate.site import load_django

        load_django()
        execute_from_command_line()
