"""What a loaded model needs in any process: its layers, repairs and checks."""
