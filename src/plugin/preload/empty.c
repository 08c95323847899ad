/* The preloaded library is linked against this under libc's name, and so asks for no version of a symbol. */
typedef int nothing;
