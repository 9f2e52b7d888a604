// Work in a template's method, through a function that is inlined into it.
#include "truth.h"

namespace shapes {
INLINED long long polish(long long time) { return burn(time); }

template <typename Size> struct Circle {
    APART long long roll(Size time) { return polish(time * MS); }
};
}  // namespace shapes

int main() {
    tell("roll", shapes::Circle<int>().roll(500));
    return 0;
}
