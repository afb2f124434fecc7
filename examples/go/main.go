// go generate && CXX="torchlink-cc c++" go build && ./median
package main

//go:generate torchlink flags --format cgo -o libtorch.go

// #include "median.h"
import "C"

import "fmt"

func main() {
	values := []C.double{9, 1, 7}
	fmt.Println(float64(C.tensor_median(&values[0], C.size_t(len(values)))))
}
