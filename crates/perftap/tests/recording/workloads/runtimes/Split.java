import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/** Spends 70% and 30% of its time in two methods, then sleeps in a third. With an argument it stands by first. */
public class Split {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static int sink;

    static long seventy(long wanted) {
        long start = THREADS.getCurrentThreadCpuTime(), used;
        do for (int round = 0; round < 300000; round++) sink = sink * 31 + round;
        while ((used = THREADS.getCurrentThreadCpuTime() - start) < wanted);
        return used;
    }

    static long thirty(long wanted) {
        long start = THREADS.getCurrentThreadCpuTime(), used;
        do for (int round = 0; round < 300000; round++) sink = sink * 33 + round;
        while ((used = THREADS.getCurrentThreadCpuTime() - start) < wanted);
        return used;
    }

    static void caller() {
        System.out.println("seventy " + seventy(70_000_000));
        System.out.println("thirty " + thirty(30_000_000));
    }

    static long nap() throws InterruptedException {
        long start = System.nanoTime();
        Thread.sleep(200);
        return System.nanoTime() - start;
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("pid " + ProcessHandle.current().pid());
        if (arguments.length > 0) System.in.read();
        for (int round = 0; round < 6; round++) caller();
        System.out.println("nap " + nap());
        if (arguments.length > 0) System.in.readAllBytes();
    }
}
