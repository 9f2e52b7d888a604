/* A library with a constructor, for a program to load while it runs. */
static volatile int sink;

__attribute__((noipa)) static void plugin_work(int rounds)
{
    while (rounds--)
        sink++;
}

__attribute__((constructor)) static void plugin_start(void) { plugin_work(5); sink++; }

void plugin_entry(void)
{
    for (int i = 0; i < 7; i++)
        plugin_work(i);
}
