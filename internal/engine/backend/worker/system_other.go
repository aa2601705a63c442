//go:build !linux && !darwin

package worker

import (
	"errors"
	"os"
)

func createSharedMemory() (*os.File, error) { return nil, errors.ErrUnsupported }

func disableCoreDumps() error { return errors.ErrUnsupported }
