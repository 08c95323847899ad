/* A library whose constructor calls back into the program that loads it, with the loader's lock held. */
void while_loading(void);

__attribute__((constructor)) static void load(void) { while_loading(); }
