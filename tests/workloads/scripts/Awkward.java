import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.security.MessageDigest;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.LongUnaryOperator;

/**
 * Stays in one kind of awkward code, on a thread of its own. Every stack has {@code top}, {@code middle} and
 * the method that the first argument names, so that a skipped caller shows.
 */
public final class Awkward {
    private static final LongUnaryOperator[] TINY = {x -> x + 1, x -> x * 3, x -> x ^ 5, x -> x >> 1};
    private static final byte[] BYTES = new byte[4096];
    private static final Object[] OBJECTS = new Object[512];
    private static MethodHandle handle;
    private static long sink;

    private Awkward() {}

    /** Prologues, epilogues, itable stubs and adapters. */
    static void calls() {
        for (int i = 0; i < 10_000; i++) {
            sink = TINY[i % TINY.length].applyAsLong(sink);
        }
    }

    static void intrinsics() throws Exception {
        for (int i = 0; i < 50; i++) {
            System.arraycopy(BYTES, i, BYTES, 2048, 1024 + i);
            sink += (long) Math.pow(1.1, i + sink % 3) + (long) Math.log(sink);
        }
        sink += MessageDigest.getInstance("SHA-256").digest(BYTES)[0];
    }

    /** Barriers, the allocator's slow path and safepoints. */
    static void garbage() {
        for (int i = 0; i < 10_000; i++) {
            OBJECTS[i % OBJECTS.length] = new Object[] {new long[i % 32], BYTES};
        }
    }

    static long fail(long depth) {
        if (depth == 0) {
            throw new IllegalStateException();
        }
        return fail(depth - 1) + 1;
    }

    static void exceptions() {
        try {
            sink += fail(5);
        } catch (IllegalStateException expected) {
            sink++;
        }
    }

    static long target(long value) {
        return value + 1;
    }

    static void handles() throws Throwable {
        for (int i = 0; i < 10_000; i++) {
            sink = (long) handle.invokeExact(sink);
        }
    }

    /** On a virtual thread, each of these moves the stack to the heap and back. */
    static void yields() {
        Thread.yield();
        calls();
    }

    static void middle(String kind) throws Throwable {
        switch (kind) {
            case "calls" -> calls();
            case "intrinsics" -> intrinsics();
            case "garbage" -> garbage();
            case "exceptions" -> exceptions();
            case "handles" -> handles();
            case "yields" -> yields();
            default -> throw new IllegalArgumentException(kind);
        }
    }

    static void top(String kind) {
        try {
            while (true) {
                middle(kind);
            }
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
    }

    /** The second argument names a factory in {@link Executors}. */
    public static void main(String[] arguments) throws Exception {
        MethodType type = MethodType.methodType(long.class, long.class);
        handle = MethodHandles.lookup().findStatic(Awkward.class, "target", type);
        ExecutorService threads = (ExecutorService) Executors.class.getMethod(arguments[1]).invoke(null);
        threads.submit(() -> top(arguments[0])).get();
    }
}
