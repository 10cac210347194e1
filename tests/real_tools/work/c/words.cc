#include <iostream>
#include <iterator>
#include <set>
#include <sstream>
#include <stdexcept>

int main() {
    std::istringstream text("b a c a");
    std::set<std::string> words(std::istream_iterator<std::string>(text), {});
    try {
        throw std::runtime_error(std::to_string(words.size()) + " words");
    } catch (const std::exception &error) {
        std::cout << "c++: caught " << error.what() << '\n';
    }
}
