"""The switch for the optimizations. They change only speed, and the tests check that by turning them off."""

import os

OFF_VARIABLE = "AGENTENGINE_TEST_WITHOUT_OPTIMIZATIONS"

ARE_ON = not os.environ.get(OFF_VARIABLE)
