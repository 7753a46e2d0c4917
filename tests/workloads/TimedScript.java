import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.IntStream;

/** Formats, matches and sorts, after a warm-up, and prints how many seconds it took. */
public final class TimedScript {
    private static final Pattern DIGITS = Pattern.compile("\\d+");

    private TimedScript() {}

    private static List<String> round() {
        return IntStream.range(0, 1000)
                .mapToObj(id -> String.format("customer-%d@example.org", id % 97))
                .map(customer -> DIGITS.matcher(customer).replaceAll("N"))
                .sorted()
                .toList();
    }

    private static double work(int rounds) {
        long start = System.nanoTime();
        for (int left = rounds; left > 0; left--) {
            round();
        }
        return (System.nanoTime() - start) / 1e9;
    }

    public static void main(String[] arguments) {
        int rounds = Integer.parseInt(arguments[0]);
        work(rounds);
        System.out.println(work(rounds));
    }
}
