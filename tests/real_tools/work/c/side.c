#include <math.h>

double side(double a, double b) { return hypot(a, b); }
