package work

import (
	"net/http/httptest"
	"testing"
)

// Package net uses cgo where it can, and must do without where there is no C compiler.
func TestHandler(t *testing.T) {
	answer := httptest.NewRecorder()
	Handler(answer, httptest.NewRequest("GET", "/?a=b", nil))
	if got := answer.Body.String(); got != "{\"a\":[\"b\"]}\n" {
		t.Fatal(got)
	}
}

func TestHourInTokyo(t *testing.T) {
	if hour, err := HourIn("Asia/Tokyo"); hour != 9 {
		t.Fatal(hour, err)
	}
}
