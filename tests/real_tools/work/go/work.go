package work

import (
	"net"
	"time"
)

// Package net uses cgo where it can, and must do without where there is no C compiler.
func IsLocal(address string) bool {
	return net.ParseIP(address).IsLoopback()
}

func HourIn(zone string) (int, error) {
	location, err := time.LoadLocation(zone)
	if err != nil {
		return 0, err
	}
	return time.Unix(0, 0).In(location).Hour(), nil
}
