/** Spends 50% in a plain call, 30% in a callback through C and 20% in a deep recursion. */
public final class Known {
    /** The unit grows until a round takes this many milliseconds, beside which the calls are nothing. */
    private static final int ROUND = 16;
    private static int unit = 20_000;
    private static long sink;

    private Known() {}

    static long spin(int count) {
        long total = sink;
        // The step is opaque to C2, which records nothing about an inlined loop that it can count.
        for (int left = count; left > 0; left -= 1 + (left >> 30)) {
            total = (total * 31 + 7) ^ (total >> 3);
        }
        return total;
    }

    static final class Work {
        long plain() {
            return spin(5 * unit);
        }
    }

    static native long throughC();

    static long calledBack() {
        return spin(3 * unit);
    }

    static long descend(int depth) {
        if (depth == 0) {
            return spin(2 * unit);
        }
        return descend(depth - 1);
    }

    public static void main(String[] arguments) {
        System.loadLibrary("known");
        Work work = new Work();
        for (long rounds = Long.parseLong(arguments[0]); rounds > 0; rounds--) {
            long start = System.currentTimeMillis();
            sink += work.plain();
            sink += throughC();
            sink += descend(100);
            unit += System.currentTimeMillis() - start < ROUND ? unit >> 2 : 0;
        }
    }
}
