package work

import "testing"

func TestIsLocal(t *testing.T) {
	if !IsLocal("::1") {
		t.Fail()
	}
}

func TestHourInTokyo(t *testing.T) {
	if hour, err := HourIn("Asia/Tokyo"); hour != 9 {
		t.Fatal(hour, err)
	}
}
