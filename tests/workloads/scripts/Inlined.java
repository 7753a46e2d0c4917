/** Spends 75% in {@code heavy} and 25% in {@code light}, which C2 inlines and which hold no safepoint. */
public final class Inlined {
    private static long sink = 1;

    private Inlined() {}

    static long heavy(long x) {
        for (int i = 0; i < 900; i++) {
            x = (x * 31 + 7) ^ (x >> 3);
        }
        return x;
    }

    static long light(long x) {
        for (int i = 0; i < 300; i++) {
            x = (x * 31 + 7) ^ (x >> 3);
        }
        return x;
    }

    static void both() {
        sink = light(heavy(sink));
    }

    public static void main(String[] arguments) {
        while (true) {
            both();
        }
    }
}
