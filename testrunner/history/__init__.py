"""All that is kept between runs."""
