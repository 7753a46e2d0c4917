/** Spins in one method, after a warm-up, and prints how many seconds that took. */
public final class TimedLoop {
    private static long sink;

    private TimedLoop() {}

    private static long spin(long total) {
        for (int i = 0; i < 1000; i++) {
            total = (total * 31 + 7) ^ (total >> 3);
        }
        return total;
    }

    private static double work() {
        long start = System.nanoTime();
        for (int round = 0; round < 100_000; round++) {
            sink = spin(sink);
        }
        return (System.nanoTime() - start) / 1e9;
    }

    public static void main(String[] arguments) {
        work();
        System.out.println(work());
    }
}
