# Make's own rules and defaults do most of this: cc, g++ and ar.
CFLAGS = -O2 -g -Wall -fPIC -pthread
CXXFLAGS = -std=c++17 -Wall
LDLIBS = -lm

check: dynamic archived words
	for program in $^; do LD_LIBRARY_PATH=. ./$$program || exit; done

libside.so: side.o
	$(CC) -shared -o $@ $^ $(LDLIBS)

libside.a: side.o
	$(AR) rcs $@ $^

dynamic: main.o libside.so
	$(CC) -pthread -o $@ $^

archived: main.o libside.a
	$(CC) -pthread -o $@ $^ $(LDLIBS)
