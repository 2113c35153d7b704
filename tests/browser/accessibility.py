"""Checking a page with axe-core, which `make test` installs."""

from tests.browser.helpers import APP

AXE = APP.parent / ".venv" / "node_modules" / "axe-core" / "axe.min.js"
SERIOUS_FINDINGS = """async ([within, options]) => {
  const { violations } = await axe.run(within, { resultTypes: ["violations"], ...options });
  return violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) => nodes.map((node) => [id, node.html, node.failureSummary]));
}"""
# A change of theme changes nothing that the other rules look at.
RULES_ON_COLOUR = {"runOnly": ["color-contrast", "link-in-text-block"]}


def expect_nothing_serious(page, within="html", only_colours=False):
    if not page.evaluate("'axe' in window"):
        page.add_script_tag(path=AXE)
    findings = page.evaluate(SERIOUS_FINDINGS, [within, RULES_ON_COLOUR if only_colours else {}])
    assert not findings, "\n".join(map(str, findings))
