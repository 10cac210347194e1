package main

// #include <stdlib.h>
import "C"
import "fmt"

func main() {
	fmt.Println(C.abs(-42))
}
