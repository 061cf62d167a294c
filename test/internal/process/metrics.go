package process

import (
	"errors"
	"io"
	"net/http"
	"regexp"
	"strconv"
)

// Metrics is a page of Prometheus metrics.
type Metrics string

// Scrape reads a program's.
func Scrape(address string) (Metrics, error) {
	answer, err := http.Get("http://" + address + "/metrics")
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(answer.Body)
	return Metrics(text), errors.Join(err, answer.Body.Close())
}

// Sum adds up the samples whose name and labels start with a pattern.
func (m Metrics) Sum(pattern string) (sum float64) {
	for _, sample := range regexp.MustCompile(`(?m)^`+pattern+`\S* ([-+.e\d]+)$`).FindAllStringSubmatch(string(m), -1) {
		value, _ := strconv.ParseFloat(sample[len(sample)-1], 64) // Prometheus's library wrote it.
		sum += value
	}
	return sum
}
