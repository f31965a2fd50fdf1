"""Parses and fills in HTML forms as a browser without JavaScript would."""

import random
from html.parser import HTMLParser


class HtmlForm(HTMLParser):
    """The first form in `html` whose method is POST."""

    def __init__(self, html):
        super().__init__()
        self.found = self.is_in_form = False
        self.radios, self.checked, self.hidden, self.buttons, self.action = {}, {}, {}, [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        input_name, input_value, input_type = (
            attributes.get(attribute_name, "") for attribute_name in ("name", "value", "type")
        )
        if tag == "form" and attributes.get("method") == "post" and not self.found:
            self.found = self.is_in_form = True
            self.action = attributes.get("action", "")
        elif self.is_in_form and input_type == "radio":
            self.radios.setdefault(input_name, []).append(input_value)
            if "checked" in attributes:
                self.checked[input_name] = input_value
        elif self.is_in_form and input_type == "hidden":
            self.hidden[input_name] = input_value
        elif self.is_in_form and tag == "button" and input_type in ("", "submit"):
            self.buttons.append({input_name: input_value} if input_name else {})

    def handle_endtag(self, tag):
        self.is_in_form = self.is_in_form and tag != "form"

    def build_post_data(self, rng=None):
        """Return the hidden fields, a radio value from `rng` per group, and the first button."""
        rng = rng or random.Random(0)
        radio_values = {
            input_name: rng.choice(option_values)
            for input_name, option_values in self.radios.items()
        }
        return self.hidden | radio_values | (self.buttons[0] if self.buttons else {})
