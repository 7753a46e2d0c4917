import java.io.InputStream;
import java.lang.invoke.MethodHandles;
import java.nio.charset.StandardCharsets;
import java.util.function.IntToLongFunction;

/** Defines, runs and unloads hidden classes. Method number N of class number N calls {@code tell(N % 3)}. */
public final class Reuse {
    private Reuse() {}

    /** Each copy has its own number in place of the zeros. */
    static final class Made00000 implements IntToLongFunction {
        @Override
        public long applyAsLong(int number) {
            return run00000(number);
        }

        private static long run00000(int number) {
            return number % 3 == 0 ? tell0() : number % 3 == 1 ? tell1() : tell2();
        }
    }

    static long spin(long total) {
        for (int i = 0; i < 1000; i++) {
            total = (total * 31 + 7) ^ (total >> 3);
        }
        return total;
    }

    static long tell0() {
        return spin(0);
    }

    static long tell1() {
        return spin(1);
    }

    static long tell2() {
        return spin(2);
    }

    public static void main(String[] arguments) throws Exception {
        String template;
        try (InputStream file = Reuse.class.getResourceAsStream("Reuse$Made00000.class")) {
            template = new String(file.readAllBytes(), StandardCharsets.ISO_8859_1);
        }
        for (int number = 10_000; number < 100_000; number++) {
            String copy = template.replace("00000", Integer.toString(number));
            byte[] bytes = copy.getBytes(StandardCharsets.ISO_8859_1);
            Class<?> made = MethodHandles.lookup().defineHiddenClass(bytes, true).lookupClass();
            IntToLongFunction function = (IntToLongFunction) made.getDeclaredConstructor().newInstance();
            for (int i = 0; i < 2000; i++) {
                function.applyAsLong(number);
            }
            if (number % 4 == 0) {
                System.gc();
            }
        }
    }
}
