import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/** Spends 70% and 30% of its time in two methods, then sleeps in a third. With an argument it stands by first. */
public class Split {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static long sink;

    /** In every version, a loop over a long has a safepoint, and so has its line in compiled code. */
    static long seventy(long wanted) {
        long start = THREADS.getCurrentThreadCpuTime(), used;
        do for (long round = 0; round < 3000000; round++) sink = sink * 31 + round; // hot line of seventy
        while ((used = THREADS.getCurrentThreadCpuTime() - start) < wanted);
        return used;
    }

    static long thirty(long wanted) {
        long start = THREADS.getCurrentThreadCpuTime(), used;
        do for (int round = 0; round < 3000000; round++) sink = sink * 33 + round;
        while ((used = THREADS.getCurrentThreadCpuTime() - start) < wanted);
        return used;
    }

    static void caller(long percent) {
        System.out.println("seventy " + seventy(70 * percent));
        System.out.println("thirty " + thirty(30 * percent));
    }

    static long nap() throws InterruptedException {
        long start = System.nanoTime();
        Thread.sleep(200);
        return System.nanoTime() - start;
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("pid " + ManagementFactory.getRuntimeMXBean().getName().split("@")[0]);
        if (arguments.length > 0) System.in.read();
        long percent = arguments.length > 0 && arguments[0].equals("long") ? 4_000_000 : 1_000_000;
        for (int round = 0; round < 6; round++) caller(percent);
        System.out.println("nap " + nap());
        while (arguments.length > 0 && System.in.read() >= 0) continue;
    }
}
