#include "command.hpp"

int main(int argc, char** argv) { return gunwale_main(argc, argv); }
