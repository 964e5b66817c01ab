"""A client for the page that reads and fills in its HTML as a browser without scripts would."""

import re

from bs4 import BeautifulSoup
from starlette.testclient import TestClient


class Screen:
    def __init__(self, client, response):
        self.client = client
        self.response = response
        self.status = response.status_code
        self.html = BeautifulSoup(response.text, "html.parser")

    def texts(self, selector):
        return [" ".join(node.get_text().split()) for node in self.html.select(selector)]

    def text(self, selector="body"):
        [text] = self.texts(selector)
        return text

    def follow(self, words, within=""):
        [link] = [link for link in self.html.select(f"{within} a") if link.get_text().strip() == words]
        return self.client.open(link["href"])

    def links(self, selector):
        return [link["href"] for link in self.html.select(selector)]

    @property
    def names(self):
        """The jobs in a list."""
        return self.texts("#jobs tbody .name")

    @property
    def messages(self):
        return self.texts(".notes .message")

    def fields(self, selector="main form"):
        """What a browser would send for the form, untouched."""
        fields = {}
        for field in self.html.select_one(selector).select("[name]"):
            if field.name == "textarea":
                fields[field["name"]] = re.sub("\r\n?|\n", "\r\n", field.get_text().removeprefix("\n"))
            elif field.name == "select":
                fields[field["name"]] = (field.select_one("[selected]") or field.option)["value"]
            elif field.get("type") != "radio" or field.has_attr("checked"):
                fields[field["name"]] = re.sub("[\r\n]", "", field["value"])
        return fields

    def submit(self, selector="main form", /, **typed):
        form = self.html.select_one(selector)
        assert typed.keys() <= {field["name"] for field in form.select("[name]")}
        return Screen(self.client, self.client.post(form["action"], data=self.fields(selector) | typed))


class Client(TestClient):
    def open(self, address):
        """The page, once all its panels have loaded."""
        return Screen(self, self.get(f"{address}{'&' if '?' in address else '?'}wait=1"))

    def change(self, address, **fields):
        """A POST with a good form key, whether or not the page offers that form."""
        key = "0" * 32
        headers = {"Cookie": f"pgwake_form_key={key}"}
        return Screen(self, self.post(address, data={"form_key": key} | fields, headers=headers))

    def walk(self, address, link="Next page"):
        """The ids on all pages of a list."""
        screen, ids = self.open(address), []
        while True:
            ids += [int(row["id"].partition("-")[2]) for row in screen.html.select("tbody tr")]
            if link not in screen.texts("a"):
                return ids
            screen = screen.follow(link)


def fail(db, error="no luck", **values):
    """A daily job, unless the values say otherwise, whose last run has failed."""
    job = db.insert(**{"schedule": "@daily", "max_retries": 0} | values)
    db.execute("select wake.requeue(%s)", job.id)
    [run] = db.scan(1)
    db.finish(run, error)
    return job


def open_gate(db, name="approve", **values):
    gate = db.insert(name=name, kind="wake.gate", command=None, timeout="12 hours", **values)
    db.scan()
    return gate
