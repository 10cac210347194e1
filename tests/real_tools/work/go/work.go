package work

import (
	"encoding/json"
	"net/http"
	"time"
)

func Handler(w http.ResponseWriter, r *http.Request) {
	json.NewEncoder(w).Encode(r.URL.Query())
}

func HourIn(zone string) (int, error) {
	location, err := time.LoadLocation(zone)
	if err != nil {
		return 0, err
	}
	return time.Unix(0, 0).In(location).Hour(), nil
}
