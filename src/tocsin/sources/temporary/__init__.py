"""What is kept in temporary files, so that memory stays bounded."""
