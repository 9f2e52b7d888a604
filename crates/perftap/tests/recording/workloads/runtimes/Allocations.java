import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.GarbageCollectorMXBean;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.List;

/** For each line of input, it allocates known amounts and prints them, as the JVM has counted them. */
public class Allocations {
    static final class Order {
        long a, b, c, d, e, f;
    }

    static final com.sun.management.ThreadMXBean THREADS = (com.sun.management.ThreadMXBean) ManagementFactory.getThreadMXBean();
    static final List<long[]> kept = new ArrayList<>();
    static volatile Object latest;

    static void small() {
        for (int index = 0; index < 30_000_000; index++) latest = new Order();
    }

    static void large() {
        for (int index = 0; index < 80_000; index++) latest = new byte[10_000];
    }

    static void keep() {
        for (int index = 0; index < 12_500; index++) kept.add(new long[1000]); // allocates
    }

    static long bytesOf(Runnable work) {
        long thread = Thread.currentThread().getId(), before = THREADS.getThreadAllocatedBytes(thread);
        work.run();
        return THREADS.getThreadAllocatedBytes(thread) - before;
    }

    static long collections() {
        return ManagementFactory.getGarbageCollectorMXBeans().stream().mapToLong(GarbageCollectorMXBean::getCollectionCount).sum();
    }

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready " + collections());
        while (input.readLine() != null) {
            long before = collections();
            kept.clear();
            long[] bytes = {bytesOf(Allocations::small), bytesOf(Allocations::large), bytesOf(Allocations::keep)};
            System.gc();
            // The JVM reports frees after the pause.
            Thread.sleep(300);
            System.out.printf("small %d%nlarge %d%nkeep %d%ncollections %d%n", bytes[0], bytes[1], bytes[2], collections() - before);
        }
    }
}
