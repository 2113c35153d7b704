"""Which tokens matter: recirculate only some, and see what that does to the later ones."""

from recirc_core.experiments.tokens import influence
