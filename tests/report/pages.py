"""Made-up audits, and a plain reader of the pages made from them."""

import base64
import html
import re
import warnings
from xml.etree import ElementTree

import numpy as np

import rto_tf

SCRIPT = "<script>alert(1)</script>"
AWKWARD = [SCRIPT, '"><img src=x onerror=alert(2)>', r"$5 to $\frac{", "_low & {{ 7*7 }}", "北京"]


def report(names, rows=150, **options):
    """Returns the report of a held-out audit, with its frontier."""
    rng = np.random.default_rng(0)
    codes = np.arange(2 * rows * len(names)) // 2 % len(names)
    scores = rng.beta(2 + 2 * codes / len(names), 3)
    columns = (scores, np.array(names, dtype=object)[codes], 1 * (rng.random(len(codes)) < scores))
    fit, test = (tuple(column[half::2] for column in columns) for half in (0, 1))
    policy = rto_tf.fit(*fit[:2], epsilon=0.02, group_features=["<b>kind"], **options)
    frontier = rto_tf.frontier(*fit, test=test, epsilons=[0, 0.1], **options)
    return rto_tf.Report(rto_tf.audit(policy, *test, held_out=True), frontier)


def quiet_report(*arguments, **settings):
    """Returns the report of an audit, which must be drawn without a warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        # Warnings about the rows are the audit's; drawing them must add none.
        warnings.simplefilter("ignore", rto_tf.RTOWarning)
        return rto_tf.Report(rto_tf.audit(*arguments, **settings))


def words(markup):
    markup = re.sub(r"<style>.*</style>", "", markup, flags=re.DOTALL)
    markup = re.sub(r"</?(?:strong|bdi)[^>]*>", "", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def table(page, name):
    """Returns the words in each cell of a table's body."""
    body = re.search(rf'<table id="{name}"[^>]*>.*?<tbody>(.*?)</tbody>', page.html, re.DOTALL)[1]
    rows = re.findall(r"<tr>(.*?)</tr>", body, re.DOTALL)
    return [[words(cell) for cell in re.split(r"</t[hd]>", row)[:-1]] for row in rows]


def plot_texts(page):
    """Returns the texts of each plot, which must be well-formed SVG."""
    plots = re.findall(r"data:image/svg\+xml;base64,([^\"]+)", page.html)
    trees = (ElementTree.fromstring(base64.b64decode(plot)) for plot in plots)
    return [[node.text for node in tree.iterfind(".//{*}text")] for tree in trees]


def part(page, name):
    """Returns the words of a section."""
    return words(re.search(rf'<section id="{name}"[^>]*>(.*?)</section>', page.html, re.DOTALL)[1])


def limits(page):
    """Returns the heading and then the lines of each limit."""
    blocks = re.findall(r'<div class="limit">(.*?)</div>', page.html, re.DOTALL)
    return [[words(line) for line in re.split("</h3>|</li>", block)[:-1]] for block in blocks]
