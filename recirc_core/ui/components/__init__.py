"""What the tabs are made of."""

from recirc_core.ui.components.controls import Controls
from recirc_core.ui.components.jobs import Jobs, Updates
from recirc_core.ui.components.own_text import BUNDLED, OwnText
from recirc_core.ui.components.session import Session
from recirc_core.ui.components.widgets import INSTANT, Values, budget_picker, chart, download, drawing, html
