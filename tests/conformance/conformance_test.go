// Package conformance runs the upstream Gateway API conformance suite, unmodified.
package conformance

import (
	"encoding/json"
	"fmt"
	"testing"

	upstream "sigs.k8s.io/gateway-api/conformance"
	"sigs.k8s.io/gateway-api/conformance/tests"
)

func TestConformance(t *testing.T) {
	upstream.RunConformance(t)
}

// TestList prints each test with the features that it needs, so that the runner knows what to expect.
func TestList(t *testing.T) {
	needs := map[string]any{}
	for _, test := range tests.ConformanceTests {
		needs[test.ShortName] = test.Features
	}
	line, err := json.Marshal(needs)
	if err != nil {
		t.Fatal(err)
	}
	fmt.Println(string(line))
}
