/** Says that it is ready, and sleeps. */
public final class Nap {
    private Nap() {}

    static void nap() throws InterruptedException {
        System.out.println("ready");
        Thread.sleep(1_000_000);
    }

    public static void main(String[] arguments) throws InterruptedException {
        nap();
    }
}
