import java.net.*;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLong;
import java.util.zip.Deflater;

/** The sixth set of held-out services, with one planted bottleneck each. The argument chooses one. */
public class Sixth {
    static final long MULTIPLIER = 0x9E3779B97F4A7C15L;
    static final AtomicLong COMPLETED = new AtomicLong(), CHECKSUM = new AtomicLong();

    static void countResult(long result) {
        CHECKSUM.addAndGet(result);
        COMPLETED.incrementAndGet();
    }

    static long parseRequest(long value) {
        for (int round = 0; round < 60_000; round++) value = (value ^ value >>> 31) * MULTIPLIER + round;
        return value;
    }

    interface Step {
        void run() throws Exception;
    }

    static void repeat(String name, Step step) {
        new Thread(() -> {
            try {
                for (;;) step.run();
            } catch (Exception error) {
                error.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        }, name).start();
    }

    /** shared_deflater: all handlers compress their responses with one Deflater, and hold its monitor meanwhile. */
    static final Deflater DEFLATER = new Deflater();

    static int compressResponse(byte[] body, byte[] output) {
        synchronized (DEFLATER) {
            DEFLATER.reset();
            DEFLATER.setInput(body);
            DEFLATER.finish();
            return DEFLATER.deflate(output);
        }
    }

    static void sharedDeflater() {
        byte[] body = new byte[32_000];
        Random random = new Random(1);
        for (int index = 0; index < body.length; index++) body[index] = (byte) ('a' + random.nextInt(8));
        for (int handler = 0; handler < 4; handler++) {
            byte[] output = new byte[body.length];
            repeat("handler", () -> countResult(parseRequest(System.nanoTime()) + compressResponse(body, output)));
        }
    }

    /** book_export: two workers take a book's chapters in order. The last is far longer than all the others. */
    static final int[] CHAPTER_PAGES = {12, 9, 14, 10, 8, 13, 11, 260};

    static long layOutChapter(long position, int pages) {
        for (int page = 0; page < pages; page++) {
            for (int glyph = 0; glyph < 50_000; glyph++) position = (position ^ position >>> 31) * MULTIPLIER + glyph;
        }
        return position;
    }

    static void bookExport() {
        ExecutorService pool = Executors.newFixedThreadPool(2);
        repeat("exporter", () -> {
            long book = parseRequest(System.nanoTime()), size = 0;
            List<CompletableFuture<Long>> chapters = new ArrayList<>();
            for (int pages : CHAPTER_PAGES) {
                chapters.add(CompletableFuture.supplyAsync(() -> layOutChapter(book, pages), pool));
            }
            for (CompletableFuture<Long> chapter : chapters) size += chapter.join();
            countResult(size);
        });
    }

    /** chat_moderation: one consumer looks for each blocked word at every offset of every message. */
    static int countBlockedWords(byte[] message, byte[][] words) {
        int found = 0;
        for (byte[] word : words) {
            for (int offset = 0; offset + word.length <= message.length; offset++) {
                int length = 0;
                while (length < word.length && message[offset + length] == word[length]) length++;
                if (length == word.length) found++;
            }
        }
        return found;
    }

    static void chatModeration() {
        byte[][] words = new byte[2_500][8];
        Random random = new Random(1);
        for (byte[] word : words) random.nextBytes(word);
        BlockingQueue<byte[]> messages = new ArrayBlockingQueue<>(32);
        for (int connection = 0; connection < 3; connection++) {
            repeat("connection", () -> {
                byte[] message = new byte[1_000];
                new Random(parseRequest(System.nanoTime())).nextBytes(message);
                messages.put(message);
            });
        }
        ExecutorService delivery = Executors.newCachedThreadPool();
        repeat("moderator", () -> {
            int found = countBlockedWords(messages.take(), words);
            delivery.execute(() -> countResult(found));
        });
    }

    public static void main(String[] arguments) throws Exception {
        Executors.newScheduledThreadPool(1).scheduleAtFixedRate(COMPLETED::get, 0, 100, TimeUnit.MILLISECONDS);
        ((ThreadPoolExecutor) Executors.newFixedThreadPool(3)).prestartAllCoreThreads();
        ServerSocket admin = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        repeat("admin", () -> admin.accept().close());
        repeat("heartbeat", () -> Thread.sleep(200));
        switch (arguments[0]) {
            case "shared_deflater" -> sharedDeflater();
            case "book_export" -> bookExport();
            case "chat_moderation" -> chatModeration();
            default -> System.exit(1);
        }
        do Thread.sleep(1000);
        while (COMPLETED.get() < 20);
        System.out.println("ready 0");
        Thread.currentThread().join();
    }
}
