"""What reading keeps in temporary files, so that memory stays bounded."""
