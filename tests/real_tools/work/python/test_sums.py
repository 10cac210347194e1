import unittest
from decimal import Decimal


class Sums(unittest.TestCase):
    def test_decimals_are_exact(self):
        self.assertEqual(Decimal("0.1") + Decimal("0.2"), Decimal("0.3"))
