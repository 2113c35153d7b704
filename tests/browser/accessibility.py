"""Checking a page with axe-core, which `make test` installs."""

from tests.browser.helpers import APP

AXE = APP.parent / ".venv" / "node_modules" / "axe-core" / "axe.min.js"
SERIOUS_FINDINGS = """async () => {
  const { violations } = await axe.run({ resultTypes: ["violations"] });
  return violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) => nodes.map((node) => [id, node.html, node.failureSummary]));
}"""


def expect_nothing_serious(page):
    if not page.evaluate("'axe' in window"):
        page.add_script_tag(path=AXE)
    findings = page.evaluate(SERIOUS_FINDINGS)
    assert not findings, "\n".join(map(str, findings))
