// Something for the compiler to work on for a few seconds.
#include <regex>
#include <string>

bool is_greeting(const std::string &text) { return std::regex_search(text, std::regex("hel+o")); }
