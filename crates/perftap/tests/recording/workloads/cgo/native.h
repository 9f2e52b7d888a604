/* The C side of main.go. */
enum { BURN, BURN_ON_C_THREAD, CALL_C, GROW_STACK, WAIT };

void keeps_fp(int ms);
void reuses_fp(int ms);
void nested(int ms);
void after_move(int ms);
void call_go(int job);
void run_thread(void);
void wait_for_line(void);
