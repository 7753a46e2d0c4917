/* A program with Python linked into it, which runs the script that it is given. */
#include <Python.h>

int main(int argc, char **argv) {
    return Py_BytesMain(argc, argv);
}
