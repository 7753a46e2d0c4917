/* Built several times: alike in size and layout, but for the inner function's NAME and FRAME size. */

__attribute__((noipa)) static void NAME(void) {
    char frame[FRAME];
    for (int i = 0; i < 1000000; i++)
        __asm__ volatile("" : : "r"(frame) : "memory");
}

void work(void) {
    NAME();
    __asm__ volatile("");
}
