"""The switch that turns the optimizations off, so that the tests can check that they change only speed."""

import os

OFF_VARIABLE = "AGENTENGINE_TEST_WITHOUT_OPTIMIZATIONS"

ARE_ON = not os.environ.get(OFF_VARIABLE)
